"""From verbose lines, ours and oneDNN's, and from benchdnn's command lines, back to calls."""
