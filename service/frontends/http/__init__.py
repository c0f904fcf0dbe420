"""The routes. They translate HTTP and leave the work to the layers below."""
