"""Other programs' model files: `.pomdp`, POMDPX, GeNIe and BIF."""
