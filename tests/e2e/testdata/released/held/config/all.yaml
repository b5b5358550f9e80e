resources: [{
