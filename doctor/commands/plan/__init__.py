"""`plan`: the newest versions that will run on a machine, proved before they are downloaded."""
