"""Linear policies: POEM, Norm-POEM, DR-POEM, and the choice between them."""
