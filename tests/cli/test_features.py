import pytest

from skcrm._cli.features import Unseen, make_encoder

pd = pytest.importorskip("pandas")


@pytest.mark.parametrize(
    ("n_values", "n_set", "fate"), [(5, 0, "no known"), (1200, 1, "one of the rarest")]
)
def test_the_warning_says_what_an_unseen_category_becomes(n_values, n_set, fate):
    recipe = {"numbers": [], "categories": ["town"]}
    known = pd.DataFrame({"town": [f"t{i}" for i in range(n_values)]})
    encoder, later = make_encoder(recipe).fit(known), pd.DataFrame({"town": ["new"]})
    unseen = Unseen({"encoder": encoder}, recipe)
    unseen.add(later)
    assert encoder.transform(later).sum() == n_set
    with pytest.warns(UserWarning, match=f"'new'. They count as {fate}"):
        unseen.report()
