"""Asks a fleet about its patients from Python. Run it on the coordinator's machine, while it serves."""

from coordinator import Client

with Client() as client:
    # A few large sites: the noise hides each patient's row.
    ages = client.query("histogram", "patients", "age", bins=range(20, 81, 20), unit="row")
    for figure in ages["figures"]:  # Or pandas.DataFrame(ages["figures"]).
        print(f"{figure['label']}: {figure['low']:.0f} to {figure['high']:.0f} patients")

    # The tables of a task file, as a dictionary. `submit` returns at once.
    name = client.submit(
        {
            "name": "mean-age",
            "data": {"name": "patients"},
            "query": {"kind": "mean", "column": "age", "range": [0, 120], "where": ["age >= 40"]},
            "privacy": {"epsilon": float("inf")},
        }
    )
    print(f"mean age from 40 up: {client.wait(name, timeout=60)['mean']:.1f}")
    client.results(name, out="runs/mean-age")
