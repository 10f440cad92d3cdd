"""One module for each kind of resource. A route reads the request, delegates, and returns a record."""
