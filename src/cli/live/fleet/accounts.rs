//! Lists each account once in each region, under limits of its own, however many clusters ask for it.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use futures::future::join_all;
use tokio::sync::OnceCell;

use crate::{
    adapters::ec2::Ec2,
    cli::{args::Global, live::session::pacer},
    domain::{
        cost::Prices,
        inventory::live_clusters,
        model::{Ec2Action, Fault},
        policy::Config,
    },
    engine::{
        neighbours::Neighbours,
        observe::{AccountListing, Observer},
        pace::Pacer,
        ports::Readers,
    },
    views::{advice::flag, fleet::Place},
};

pub struct Listed {
    pub account: String,
    pub region: String,
    pub profile: Option<String>,
    pub ec2: Rc<Ec2>,
    pub pacer: Rc<Pacer>,
    pub listing: AccountListing,
}

struct Profile {
    name: Option<String>,
    account: OnceCell<String>,
    /// By region, since STS refuses everybody in one that the account has not enabled.
    refusals: RefCell<BTreeMap<String, Fault>>,
}

type Listings = BTreeMap<(String, String), Rc<OnceCell<Result<Rc<Listed>, Fault>>>>;

pub struct Accounts<'a> {
    config: &'a Config,
    profiles: Vec<Profile>,
    /// By account and region.
    listings: RefCell<Listings>,
    problems: RefCell<Vec<String>>,
}

impl<'a> Accounts<'a> {
    pub fn new(config: &'a Config, profiles: Vec<Option<String>>) -> Self {
        let profiles = profiles
            .into_iter()
            .map(|name| Profile { name, account: OnceCell::new(), refusals: RefCell::default() })
            .collect();
        Self { config, profiles, listings: RefCell::default(), problems: RefCell::default() }
    }

    pub fn any_region(&self) -> Option<String> {
        self.listings.borrow().keys().next().map(|(_, region)| region.clone())
    }

    /// The accounts that can be listed in this region.
    pub async fn list(&self, region: &str) -> Vec<Rc<Listed>> {
        join_all(self.profiles.iter().map(|profile| self.list_with(profile, region)))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// `asked` is where to ask which regions there are.
    pub async fn list_every_region(&self, asked: &str) {
        join_all(self.profiles.iter().map(async |profile| {
            let ec2 = Ec2::new(asked, profile.name.as_deref()).await;
            match pacer(self.config).read(Ec2Action::DescribeRegions, async || ec2.regions().await).await {
                Ok(regions) => drop(join_all(regions.iter().map(|region| self.list_with(profile, region))).await),
                Err(why) => {
                    self.problems.borrow_mut().push(format!("the regions of {} are not known: {why}", profile.title()))
                }
            }
        }))
        .await;
    }

    async fn list_with(&self, profile: &Profile, region: &str) -> Option<Rc<Listed>> {
        let identify = async || {
            if profile.refusals.borrow().contains_key(region) {
                return Err(());
            }
            let ec2 = Ec2::new(region, profile.name.as_deref()).await;
            let account = pacer(self.config).read(Ec2Action::GetCallerIdentity, async || ec2.account().await).await;
            account.map_err(|why| drop(profile.refusals.borrow_mut().insert(region.into(), why)))
        };
        let account = profile.account.get_or_try_init(identify).await.ok()?.clone();
        let cell = self.listings.borrow_mut().entry((account.clone(), region.into())).or_default().clone();
        let list = async || {
            let (ec2, pacer) = (Rc::new(Ec2::new(region, profile.name.as_deref()).await), pacer(self.config));
            let readers =
                Readers { region: region.into(), cloud: ec2.clone(), cluster: Rc::new(Neighbours::default()) };
            let listing = Observer::new(readers, pacer.clone(), None).list_account().await?;
            Ok(Rc::new(Listed { account, region: region.into(), profile: profile.name.clone(), ec2, pacer, listing }))
        };
        cell.get_or_init(list).await.clone().ok()
    }

    /// With what could not be listed. `contexts` are those for a suggested discard to read.
    pub fn into_places(self, global: &Global, contexts: &[String]) -> (Vec<Place>, Vec<String>) {
        let (mut places, mut problems) = (Vec::new(), self.problems.into_inner());
        for profile in &self.profiles {
            let (title, refusals) = (profile.title(), profile.refusals.take());
            match profile.account.get() {
                Some(_) => problems
                    .extend(refusals.iter().map(|(region, why)| format!("{title} cannot be used in {region}: {why}"))),
                None => problems.extend(refusals.values().next().map(|why| format!("{title} cannot be used: {why}"))),
            }
        }
        for ((account, region), cell) in self.listings.into_inner() {
            match Rc::into_inner(cell).and_then(OnceCell::into_inner).expect("every listing has ended") {
                Ok(listed) => {
                    let listed = Rc::into_inner(listed).expect("every audit has ended");
                    places.push(listed.into_place(global, self.config, contexts));
                }
                Err(why) => problems.push(format!("account {account} cannot be listed in {region}: {why}")),
            }
        }
        (places, problems)
    }
}

impl Profile {
    fn title(&self) -> String {
        self.name.as_ref().map_or("the usual AWS credentials".into(), |name| format!("profile {name}"))
    }
}

impl Listed {
    fn into_place(self, global: &Global, config: &Config, contexts: &[String]) -> Place {
        let AccountListing { volumes, instances, eks_clusters, .. } = self.listing;
        let mut commands = Global { context: None, profile: self.profile, ..global.clone() }.commands_in(&self.region);
        commands.janitor += &flag("contexts", contexts.join(","));
        Place {
            prices: Prices::in_region(&self.region, &config.prices),
            account: self.account.into(),
            region: self.region.into(),
            volumes,
            live: live_clusters(instances.values(), eks_clusters.clone().unwrap_or_default()),
            eks_fault: eks_clusters.err(),
            commands,
        }
    }
}
