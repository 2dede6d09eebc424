"""The worker's end of the gateway and the proxy. It only carries bytes; the supervisor reads and judges them."""
