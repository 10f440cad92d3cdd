"""A language model as a judge: the question that it is asked, the asking, and the reading of its verdict."""
