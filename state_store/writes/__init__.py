"""The write path: encode, admit, batch, plan and commit."""
