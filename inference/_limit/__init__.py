"""How far a finite network is from its Gaussian process, before and after seeing data."""
