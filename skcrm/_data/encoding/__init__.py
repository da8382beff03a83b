"""From tables of any content to matrices of finite numbers."""
