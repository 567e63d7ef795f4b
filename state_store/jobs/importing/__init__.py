"""From users' files to stored rows."""
