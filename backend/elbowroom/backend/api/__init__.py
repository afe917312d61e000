"""The gRPC services and HTTP routes. They translate, and decide nothing."""
