"""pyarrow and pandas, which `skcrm.io` needs only once a table is read."""

from skcrm._base.extras import LazyExtra

pa = LazyExtra("pyarrow", "io")
pc = LazyExtra("pyarrow.compute", "io")
pd = LazyExtra("pandas", "io")
