"""The scores and curves that a summary has, in a class for each kind of them."""
