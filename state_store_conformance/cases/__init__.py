"""The cases, in one module for each topic. A case is named for the sentence that it proves."""
