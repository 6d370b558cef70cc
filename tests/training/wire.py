"""Just enough protobuf to write ONNX graphs where, as on a device, the onnx package is absent."""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    content = content.encode() if isinstance(content, str) else content
    return varint(number << 3 | 2) + varint(len(content)) + content


def nested(path, content):
    for number in reversed(path):
        content = field(number, content)
    return content


def model(nodes, inputs, outputs):
    """Each node is "output Operator input ...", perhaps with attributes like transA=1. Values are float32."""
    graph = b"".join(field(1, _node(*text.split())) for text in nodes) + field(2, "graph")
    for number, names in ((11, inputs), (12, outputs)):
        graph += b"".join(field(number, field(1, name) + nested([2, 1, 1], 1)) for name in names)
    return field(1, 10) + field(7, graph) + nested([8, 2], 21)


def _node(output, operator, *words):
    encoded = field(2, output) + field(4, operator)
    for word in words:
        name, _, value = word.partition("=")
        encoded += field(5, field(1, name) + field(3, int(value)) + field(20, 2)) if value else field(1, name)
    return encoded
