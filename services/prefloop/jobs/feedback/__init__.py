"""Collections of pairs or thumbs that arrive one by one, and the datasets that jobs read them as."""
