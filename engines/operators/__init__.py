"""What is known of each operator, apart from any graph."""
