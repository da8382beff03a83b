import numpy as np
import pytest
from pytest import approx
from scipy import sparse

from skcrm.metrics import correct_for_label_noise, expected_hamming_loss

Y, CHANCES = np.array([[1, 0], [0, 0]]), np.array([[0.75, 0.5], [0.1, 0.0]])


def test_expected_hamming_loss():
    forest = [np.column_stack([1 - column, column]) for column in CHANCES.T]
    assert expected_hamming_loss(Y, CHANCES) == approx(0.425)
    assert expected_hamming_loss(sparse.csr_array(Y), forest) == approx(0.425)
    assert expected_hamming_loss(Y == 1, 1 - Y) == 2
    assert expected_hamming_loss(Y, CHANCES, sample_weight=[1, 4]) == approx(0.23)


def test_label_noise_is_undone():
    corrected = correct_for_label_noise([0.068, 0.104, 0.14], 0.05)
    assert corrected == approx([0.02, 0.06, 0.10])
    assert correct_for_label_noise(0.0, 0.1) == approx(-0.125)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (expected_hamming_loss, (Y, CHANCES[:1]), "shapes"),
        (expected_hamming_loss, (2 * Y - 1, CHANCES), "only 0 and 1"),
        (expected_hamming_loss, (Y, 100 * CHANCES), "got 75"),
        (expected_hamming_loss, (Y, [np.ones((2, 1))] * 2), "two columns"),
        (correct_for_label_noise, (0.2, 0.5), "noise_rate"),
        (correct_for_label_noise, (1.4, 0.1), "number of labels"),
    ],
)
def test_bad_input(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
