"""Products of what a row's candidates share with what sets them apart."""

import numpy as np
from scipy import sparse

from skcrm._base.typing import Array, Matrix


def cross(context: Matrix, action: Matrix) -> Matrix:
    """Return ``context ⊗ action``, row by row."""
    n, width = action.shape
    if not (sparse.issparse(context) or sparse.issparse(action)):
        products = context[:, :, None] * action[:, None, :]
        return products.reshape(n, context.shape[1] * width)
    context, action = sparse.coo_array(context), sparse.csr_array(action)
    partners = action[context.row].tocoo()
    n_columns = context.shape[1] * width
    # scikit-learn's trees take only 32-bit indices.
    index = np.int32 if max(n_columns, partners.nnz) < 2**31 else np.int64
    rows = context.row[partners.row].astype(index)
    columns = context.col[partners.row].astype(index) * width
    columns += partners.col.astype(index)
    values = context.data[partners.row] * partners.data
    return sparse.csr_array((values, (rows, columns)), shape=(n, n_columns))


def side_by_side(left: Matrix, right: Matrix) -> Matrix:
    """Join the columns of two matrices. The result is sparse if either is."""
    if sparse.issparse(left) or sparse.issparse(right):
        right = right if sparse.issparse(right) else sparse.csr_array(right)
        return sparse.hstack([left, right], format="csr")
    return np.hstack([left, right])


def shared_columns(features: Matrix, first_rows: Array) -> Array:
    """Tell which columns have in every row the value of its row in `first_rows`."""
    return np.asarray((features != features[first_rows]).sum(axis=0)).ravel() == 0
