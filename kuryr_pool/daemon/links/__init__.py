"""The kinds of link by which a port reaches a pod, behind one interface."""
