//! TEMPORARY

use coracle_client::transport::Body;
use http::Response;

use crate::{Api, Failure};

pub(crate) const PATH: &str = "/coracle/v1/images";

pub(crate) async fn serve(_: &Api) -> Result<Response<Body>, Failure> {
    Err(Failure::no_such_path())
}
