//! Numbers each list of layers that a capture has, so that a flow's key stays small.

use super::layers::Layer;
use crate::payload::MAX_FLOWS;
use mcastsys::refuse;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
pub struct Route {
    /// That of all its layers. It is 0 if there are none.
    pub number: u32,
    /// That of its layers without MPLS labels, which change when a path fails over.
    pub network: u32,
}

#[derive(Default)]
pub struct Routes {
    by_layers: BTreeMap<Vec<Layer>, Route>,
    /// From number 1 on.
    by_number: Vec<Vec<Layer>>,
}

impl Routes {
    pub fn find(&mut self, layers: &[Layer]) -> anyhow::Result<Route> {
        if layers.is_empty() {
            return Ok(Route::default());
        } else if let Some(route) = self.by_layers.get(layers) {
            return Ok(*route);
        } else if self.by_number.len() >= 2 * MAX_FLOWS {
            refuse!("there are more VLANs, labels and tunnels than the limit of {}", 2 * MAX_FLOWS);
        }
        let unlabelled: Vec<_> =
            layers.iter().copied().filter(|layer| !matches!(layer, Layer::Mpls(_))).collect();
        let network = (unlabelled != layers).then(|| self.find(&unlabelled)).transpose()?;
        self.by_number.push(layers.to_vec());
        let number = self.by_number.len() as u32;
        let route = Route { number, network: network.map_or(number, |route| route.number) };
        self.by_layers.insert(layers.to_vec(), route);
        Ok(route)
    }

    pub fn describe(&self, number: u32) -> Vec<String> {
        let layers = (number as usize).checked_sub(1).map(|place| &self.by_number[place]);
        layers.into_iter().flatten().map(Layer::to_string).collect()
    }
}
