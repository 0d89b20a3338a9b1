"""What back ends share on the way from nodes to launches: strided views, their lifetimes, and the walk itself."""
