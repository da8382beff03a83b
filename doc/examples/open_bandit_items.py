"""Join a catalogue of items to a log, and learn to choose among them by their features.

The data is the men's campaign in the sample of the Open Bandit Dataset (Saito, Aihara,
Matsutani and Narita; ZOZO). Run as ``python doc/examples/open_bandit_items.py FOLDER``,
where FOLDER holds ``random/men.csv.gz`` and ``random/item_context.csv``. With 46 clicks
in all, expect the verdict to be inconclusive.
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.pipeline import make_pipeline

from skcrm import CandidateTransformer, NormPOEMClassifier, make_table_encoder
from skcrm.evaluation import compare
from skcrm.io import read_table


def join_items(folder):
    """Return a long table, with a row for each impression and item."""
    log = pd.read_csv(folder / "men.csv.gz").rename(columns={"item_id": "shown_id"})
    log = log.filter(regex="shown_id|click|propensity_score|user_feature_[01]")
    items = pd.read_csv(folder / "item_context.csv", index_col=0)
    table = log.reset_index(names="impression").merge(items, how="cross")
    table["shown"] = table.pop("shown_id") == table.pop("item_id")
    return table


def main(folder):
    X, feedback = read_table(
        join_items(folder / "random"),
        decision="impression",
        action="shown",
        reward="click",
        propensity="propensity_score",
    )
    print(X)

    # Products of the user's columns with the item's let the choice follow the user.
    encoder = CandidateTransformer(make_table_encoder(), cross=True)
    model = make_pipeline(encoder, NormPOEMClassifier(random_state=0))
    half = len(X) // 2
    model.fit(X[:half], feedback[:half])
    print(compare(model, X[half:], feedback[half:], loss_range=(-1, 0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
