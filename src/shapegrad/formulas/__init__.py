"""Numbers that stand for every value that a call may bring, while Python computes with one example of them."""
