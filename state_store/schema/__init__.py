"""Tables as classes, their rows as stored forms, and the declarations that a store keeps."""
