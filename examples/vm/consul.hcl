# One Consul server on loopback, with the instances that machines.yaml plays.
server               = true
bootstrap            = true
node_name            = "example"
bind_addr            = "127.0.0.1"
disable_update_check = true
log_level            = "error"

performance {
  raft_multiplier = 1
}

services {
  id    = "shop-1"
  name  = "shop"
  port  = 10001
  meta  = { zone = "a" }
  check = { tcp = "127.0.0.1:10001", interval = "1s" }
}

services {
  id    = "shop-2"
  name  = "shop"
  port  = 10002
  tags  = ["v2"]
  meta  = { zone = "b" }
  check = { tcp = "127.0.0.1:10002", interval = "1s" }
}

services {
  id    = "billing-1"
  name  = "billing"
  port  = 10003
  check = { tcp = "127.0.0.1:10003", interval = "1s" }
}
