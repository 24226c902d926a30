"""What matters to a fit and how, computed exactly from its cores."""
