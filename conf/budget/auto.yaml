# The default: the search ends by itself once nothing improves. If you set one of the limits in normal.yaml,
# or choose another search, `stall_seconds` applies only if you set it too.
defaults: [normal, _self_]

stall_seconds: 3
