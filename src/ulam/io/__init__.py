"""Plain arrays to text and to other libraries' containers."""
