"""What the routes and the server are built from: routing, paging, access, streams and the TCP port."""
