"""Drawing, shared by `render` and the viewer. Only its modules that need pygame import it."""
