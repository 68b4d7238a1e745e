"""Sample chats, and a check of a context that shares no code with what cuts one."""
