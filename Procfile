bus: podyard serve bus
capacity: podyard serve capacity
scheduler: podyard serve scheduler
billing: podyard serve billing
attestation: podyard serve attestation
worker: podyard serve worker
gateway: podyard serve gateway
