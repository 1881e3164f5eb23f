defaults: [normal, _self_]

seconds: 5
