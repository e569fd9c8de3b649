"""Shape and cost rules of the nn layers. As in Torch7, the settings count dimensions from 1."""
