"""Finding the resize that turned one array into another."""
