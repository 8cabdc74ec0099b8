"""Makes bytes durable before they are packed, and knows each stream."""
