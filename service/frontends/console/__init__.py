"""The web console, the page of the API, and a report as one HTML file."""
