"""The protocol between the supervisor and a worker: length-prefixed MessagePack frames over any byte stream."""
