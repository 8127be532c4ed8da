"""Results as sections, and those as text, a page or a graph."""
