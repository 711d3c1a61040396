mod cluster;
mod tables;
