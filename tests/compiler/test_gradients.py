"""Every entry of the rule and lowering tables, against finite differences of ONNX Runtime's own operator."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from coordinator.compiler.emitter import model_of
from coordinator.compiler.forms import FORMS, lower
from coordinator.compiler.gradients import RULES, backpropagate
from coordinator.compiler.graph import Value, constant, zeros
from coordinator.compiler.lowering import LOWERINGS
from coordinator.compiler.reader import read_graph
from coordinator.compiler.running import evaluate
from edge_agent.training.runtime import Session

HANDLERS = [*(RULES | LOWERINGS | FORMS).items()]
STEP = 2e-3


@dataclass
class Case:
    inputs: tuple
    attributes: dict
    positive: bool
    outputs: int
    checked: int


def case(*inputs, positive=False, outputs=1, checked=-1, **attributes):
    """An input is a shape to differentiate by, a list of integers, None if left out, or a constant."""
    return Case(inputs, attributes, positive, outputs, checked)


PLAIN, POSITIVE = [case((3, 4))], [case((3, 4), positive=True)]
BROADCASTS = [((3, 4), (3, 4)), ((2, 3, 4), (4,)), ((3, 1), (2, 1, 4)), ((), (3, 2)), ((1, 1), (3,))]
REDUCTIONS = [
    case((2, 3, 4)),
    case((2, 3, 4), [0, -1], keepdims=0),
    case((2, 3, 4), [1]),
    case((2, 3), noop_with_empty_axes=1),
]
POOLS = [
    case((2, 3, 4, 6), kernel_shape=[2, 2], strides=[2, 2]),
    case((2, 2, 7, 8), kernel_shape=[2, 3], strides=[2, 3]),
    case((2, 2, 7), kernel_shape=[2], strides=[2]),
    case((2, 2, 5, 5), kernel_shape=[3, 3], strides=[2, 1], pads=[1, 0, 1, 1]),
    case((1, 2, 6, 5), kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    case((1, 2, 5, 5), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    case((1, 2, 5), kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1),
    case((1, 2, 7), kernel_shape=[2], dilations=[2]),
    case((1, 2, 5, 4), kernel_shape=[2, 3], auto_pad="SAME_LOWER"),
    case((1, 1, 4, 4, 4), kernel_shape=[2, 2, 2], strides=[2, 2, 2]),
]


def recurrent(width, *more_states, **attributes):
    """Both directions, with first states and sequences of unequal length, checked at each output."""
    inputs = [
        (4, 2, 1),
        (2, width, 1),
        (2, width, 2),
        (2, 2 * width),
        np.int32([4, 2]),
        (2, 2, 2),
        *more_states,
    ]
    count = 2 + len(more_states)
    return [
        case(*inputs, hidden_size=2, direction="bidirectional", outputs=count, checked=checked, **attributes)
        for checked in range(count)
    ]


CASES = {
    **dict.fromkeys(["Abs", "Erf", "Exp", "HardSwish", "Identity", "Neg", "Relu"], PLAIN),
    **dict.fromkeys(["Mish", "Sigmoid", "Softplus", "Tanh"], PLAIN),
    **dict.fromkeys(["Log", "Reciprocal", "Sqrt"], POSITIVE),
    **dict.fromkeys(["ReduceMax", "ReduceMean", "ReduceSum"], REDUCTIONS),
    **{name: [case(*shapes) for shapes in BROADCASTS] for name in ("Add", "Mul", "Sub", "Sum")},
    **{name: [*PLAIN, case((3, 4), alpha=0.3)] for name in ("Elu", "LeakyRelu")},
    **{name: [*PLAIN, case((2, 3, 4), axis=1)] for name in ("LogSoftmax", "Softmax")},
    **{name: [case((2, 3, 4, 2))] for name in ("GlobalAveragePool", "GlobalMaxPool")},
    **dict.fromkeys(
        ["Atan", "Cos", "Cosh", "Sin", "Sinh", "Softsign", "Tan", "Ceil", "Floor", "Round", "Sign"], PLAIN
    ),
    **dict.fromkeys(["Acos", "Asin"], (case((2,)),)),
    **dict.fromkeys(["ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceMin", "ReduceSumSquare"], REDUCTIONS),
    **dict.fromkeys(["Max", "Mean", "Min"], (case((3, 4), (5, 1, 1)), case((3,), np.float32(0), (7, 1)))),
    **{name: [*PLAIN, case((3, 4), alpha=0.3)] for name in ("Celu", "ThresholdedRelu")},
    "ReduceLogSum": [case(*c.inputs, positive=True, **c.attributes) for c in REDUCTIONS],
    "CumSum": [case((3, 4), np.int64(1)), case((3, 4), np.int64(0), exclusive=1, reverse=1)],
    "LpNormalization": [*PLAIN, case((3, 4), p=1, axis=0)],
    "Einsum": [
        case((2, 3), (3, 4), equation="ij,jk->ki"),
        case((2, 2, 3), (2, 3, 2), equation="...ij, ...jk"),
        case((2, 3), (4,), equation="ij,k->k"),
    ],
    "ConvTranspose": [
        case((2, 2, 3, 2), (2, 3, 2, 2), (3,), strides=[2, 2], kernel_shape=[2, 2], auto_pad="VALID"),
        case((2, 4, 3), (4, 1, 3), group=2, strides=[3], pads=[1, 2], output_padding=[2], dilations=[2]),
    ],
    "InstanceNormalization": [case((2, 3, 4), (3,), (3,), epsilon=0.1)],
    "GroupNormalization": [case((2, 4, 3), (4,), (4,), num_groups=2, epsilon=0.1, stash_type=1)],
    "LSTM": [
        case((5, 2, 2), (1, 8, 2), (1, 8, 2), hidden_size=2, layout=0, input_forget=0),
        *recurrent(8, (2, 2, 2), activations=["Sigmoid", "Tanh", "Tanh"] * 2),
    ],
    "GRU": [
        *recurrent(6, linear_before_reset=1),
        *recurrent(6, activations=["Sigmoid", "Tanh"] * 2, layout=0),
    ],
    "RNN": [
        case((3, 2, 2), (1, 2, 2), (1, 2, 2), hidden_size=2, direction="reverse"),
        *recurrent(2, activations=["Tanh", "Relu"], layout=0),
    ],
    **{
        name: [
            case((3, 4), [0, 3, 1]),
            case((2, 3, 2), [[0, -100], [2, 1]], np.float32([1, 2, 3]), ignore_index=-100, reduction="mean"),
            case((3, 4), [0, 3, 1], reduction="none"),
        ]
        for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    },
    "Resize": [
        case((1, 2, 3, 2), None, np.float32([1, 1, 2, 1.5]), nearest_mode="floor", extrapolation_value=0.0),
        case(
            (2, 1, 3, 4),
            None,
            None,
            [2, 1, 5, 3],
            mode="linear",
            coordinate_transformation_mode="align_corners",
        ),
        case(
            (1, 1, 6, 4),
            None,
            None,
            [3, 3],
            axes=[2, 3],
            mode="linear",
            antialias=1,
            keep_aspect_ratio_policy="stretch",
        ),
        case(
            (1, 1, 4, 4), None, np.float32([1, 1, 2, 2]), mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1
        ),
    ],
    "Tile": [case((2, 3), [2, 3])],
    "Trilu": [case((2, 3, 4), np.int64(1), upper=0)],
    "TopK": [case((4, 3), [2], axis=0, largest=0, sorted=1, outputs=2, checked=0)],
    "DepthToSpace": [case((1, 8, 2, 1), blocksize=2), case((1, 8, 1, 2), blocksize=2, mode="CRD")],
    "SpaceToDepth": [case((1, 2, 2, 4), blocksize=2)],
    "GatherElements": [case((3, 4), [[0, 0], [3, -1], [1, 2]], axis=1)],
    "GatherND": [case((3, 4, 2), [[0, -1], [2, 1], [0, 3]], batch_dims=0)],
    "ScatterElements": [
        case((3, 2), [[0, 2]], (1, 2)),
        case((1, 3), [[1, 1]], (1, 2), axis=1, reduction="add"),
    ],
    "ScatterND": [case((3, 2), [[2], [0]], (2, 2), reduction="none")],
    "Div": [case(*shapes, positive=True) for shapes in BROADCASTS],
    "Pow": [
        case((3, 4), np.float32(2)),
        case((3, 1), np.float32([0.5, -1]), positive=True),
        case((3,), [3]),
        case((3,), (2, 1), positive=True),
    ],
    "Where": [case(np.array([True, False, True]), (2, 3), (1,))],
    "Clip": [case((3, 4), np.float32(-0.5), np.float32(0.5)), case((3, 4), None, np.float32(0))],
    "HardSigmoid": [*PLAIN, case((3, 4), alpha=1.0, beta=0.5)],
    "Selu": [*PLAIN, case((3, 4), alpha=0.5, gamma=2.0)],
    "Gelu": [*PLAIN, case((3, 4), approximate="tanh")],
    "PRelu": [case((2, 3, 4), (3, 1))],
    "Gemm": [
        case((2, 3), (3, 4)),
        case((2, 3), (4, 3), (4,), transB=1),
        case((3, 2), (3, 4), (2, 1), transA=1, alpha=0.5),
        case((3, 2), (4, 3), (), transA=1, transB=1, beta=2.0),
    ],
    "MatMul": [
        case((2, 3), (3, 4)),
        case((2, 2, 3), (3, 4)),
        case((2, 3), (3,)),
        case((3,), (2, 3, 4)),
        case((2, 1, 2, 3), (3, 3, 2)),
    ],
    "Conv": [
        case((2, 2, 5, 5), (3, 2, 3, 3), (3,), pads=[1, 1, 1, 1], kernel_shape=[3, 3]),
        case((2, 1, 8, 6), (2, 1, 3, 2), strides=[2, 3], pads=[0, 1, 0, 2]),
        case((2, 4, 9), (6, 2, 3), (6,), group=2, dilations=[2], strides=[3]),
        case((3, 3, 4, 4), (3, 1, 2, 2), group=3, auto_pad="SAME_UPPER"),
        case((1, 2, 6, 5), (2, 2, 3, 2), auto_pad="SAME_LOWER", strides=[2, 2]),
        case((2, 2, 6), (2, 2, 1), auto_pad="VALID", strides=[2]),
        case((2, 2, 3, 3), (2, 2, 1, 1), pads=[2, 2, 2, 2]),
        case((2, 2, 3, 3), (2, 2, 3, 3)),
        case((2, 8, 4, 6), (2, 8, 2, 3), strides=[1, 2], dilations=[2, 1], pads=[1, 0, 2, 0]),
        case((2, 8, 5), (3, 8, 2), strides=[2], auto_pad="SAME_UPPER"),
        case((2, 1, 3, 3, 4), (2, 1, 2, 2, 2)),
    ],
    "MaxPool": [*POOLS, case((1, 2, 5), kernel_shape=[2], storage_order=0)],
    "AveragePool": [*POOLS, *(case(*c.inputs, **c.attributes, count_include_pad=1) for c in POOLS)],
    "BatchNormalization": [
        case((2, 3, 2), (3,), (3,), (3,), (3,), positive=True, epsilon=0.1, momentum=0.5, training_mode=0)
    ],
    "LayerNormalization": [
        case((2, 4), (4,), (4,)),
        case((2, 3, 2), (3, 2), axis=1, epsilon=0.1, stash_type=1),
    ],
    "Dropout": [case((3, 4), np.float32(0.5), np.bool_(False), seed=1)],
    "Cast": [case((3, 4), to=1, saturate=1)],
    "CastLike": [case((3, 4), np.float32(0), saturate=1)],
    "Reshape": [case((2, 3, 4), [0, -1], allowzero=0)],
    "Flatten": [case((2, 3, 4), axis=2)],
    "Squeeze": [case((2, 1, 3)), case((1, 3, 1), [-1])],
    "Unsqueeze": [case((2, 3), [1])],
    "Expand": [case((3, 1), [2, 1, 4])],
    "Transpose": [case((2, 3, 4)), case((2, 3, 4), perm=[1, 2, 0])],
    "Concat": [case((2, 3), (2, 1), (2, 2), axis=-1)],
    "Split": [case((2, 5), [2, 3], axis=1, outputs=2), case((5, 2), num_outputs=2, outputs=2)],
    "Gather": [case((4, 3), [[0, 2], [2, -1]]), case((2, 3, 2), np.int64(1), axis=-2)],
    "Slice": [case((4, 5), [1], [3]), case((4, 5), [-1, 1], [-9, 99], [-1, 0], [-2, 2])],
    "Pad": [
        case((2, 3), [1, 0, 2, -1], mode="constant"),
        case((2, 3), [1, 2], np.float32(5), [-1]),
        *(case((3, 4), [1, 2, 2, 0], mode=mode) for mode in ("edge", "reflect", "wrap")),
    ],
}


@pytest.mark.parametrize(("operator", "handler"), HANDLERS, ids=[name for name, _ in HANDLERS])
def test_every_operator_and_attribute_in_the_tables_has_a_case(operator, handler):
    assert {name for example in CASES[operator] for name in example.attributes} == set(handler.attributes)


@pytest.mark.parametrize(
    ("operator", "example"),
    [(operator, example) for operator in dict(HANDLERS) for example in CASES.get(operator, [])],
)
def test_gradient_matches_finite_differences(operator, example):
    random = np.random.default_rng(0)
    model, arrays = single_node_model(operator, example, random)
    values = {name: Value(array.shape) for name, array in arrays.items()}
    output = lower(
        read_graph(model.graph, values)[example.checked], list(values.values()), 1, training=False
    ).output
    seed = random.normal(size=output.shape).astype(np.float32)
    gradients = backpropagate(output, constant(seed), list(values.values()))
    results = [output, *(gradients.get(value) or zeros(value.shape) for value in values.values())]
    forward, *found = evaluate(results, {values[name]: array for name, array in arrays.items()})

    original = Session(model.SerializeToString())
    np.testing.assert_allclose(forward, original.run(arrays)[example.checked], atol=1e-5)
    for array, gradient in zip(arrays.values(), found, strict=True):
        expected = finite_differences(
            lambda: original.run(arrays)[example.checked].astype(float) * seed, array
        )
        np.testing.assert_allclose(gradient, expected, atol=3e-3, rtol=3e-3)


def finite_differences(function, array):
    slopes = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        middle = array[index].copy()
        for sign in (1, -1):
            array[index] = middle + sign * STEP
            slopes[index] += sign * function().sum() / (2 * STEP)
        array[index] = middle
    return slopes


def single_node_model(operator, example, random):
    names = ["" if item is None else f"x{index}" for index, item in enumerate(example.inputs)]
    given = {name: item for name, item in zip(names, example.inputs, strict=True) if name}
    arrays = {
        n: spread(item, example.positive, random) for n, item in given.items() if isinstance(item, tuple)
    }
    outputs = [f"out{index}" for index in range(example.outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, **example.attributes)],
        "case",
        [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, array.shape)
            for n, array in arrays.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(item), n) for n, item in given.items() if n not in arrays],
    )
    return onnx.load_from_string(model_of(graph)), arrays


def spread(shape, positive, random):
    """Values well apart from each other and from zero, so that no small step crosses a kink."""
    size = int(np.prod(shape))
    values = (random.permutation(size) + 0.3) * 2 / size + (0.5 if positive else -1)
    return values.reshape(shape).astype(np.float32)
