format: 1
policy: policy.yaml
user: ops
sudo: true
host_keys: accept-new
groups:
  training:
    hosts: gpu[01-02].invalid
  kubernetes:
    jump: ops@bastion.invalid:2200
    hosts:
      serve01.invalid: {port: 2222, data: {gpuready_node: first}}
