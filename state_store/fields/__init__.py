"""The types that a field may have, and what each one is in every form that it takes."""
