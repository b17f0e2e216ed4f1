format: 1
waivers:
  - check: [site.no-training, gpus.count]
    hosts: gpu[01-08]
    reason: Agreed with the research group.
    expires: 2999-12-31
  - check: host.reachable
    hosts: all
    reason: Away for repair.
    expires: 2026-01-31
