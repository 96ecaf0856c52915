//! Lists each account once in each region, however many clusters are there. Each account and region has its own rate
//! limits.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use futures::{future::join_all, join};
use tokio::sync::OnceCell;

use crate::{
    adapters::ec2::{Ec2, conventional_region},
    cli::{global::Global, live::session::pacer},
    domain::{
        inventory::{Inventory, Neighbours, OtherClusters, SnapshotUses},
        model::{AwsAction, Fault, Timestamp},
        policy::Config,
    },
    engine::{
        observe::{AccountListing, Observer},
        ports::Readers,
    },
    views::{advice::flag, fleet::AccountRegion},
};

/// One account in one region, and its listing.
pub struct ListedAccount {
    pub account: String,
    pub region: String,
    pub profile: Option<String>,
    pub ec2: Rc<Ec2>,
    /// The observer holds the pacer of this account and region, and remembers their prices, dates of last use and
    /// snapshots.
    pub observer: Observer,
    pub listing: AccountListing,
}

/// An AWS profile, and what has been learned of its account. No name means the default credentials.
struct Profile {
    name: Option<String>,
    account: OnceCell<String>,
    /// The first region that accepted the profile's credentials.
    works_in: RefCell<Option<String>>,
    /// The regions that the account has enabled. They are all in the account's partition.
    regions: OnceCell<Result<Vec<String>, Fault>>,
    /// STS's refusals, by region. A refusal may apply to one region only, because STS refuses every call in a region
    /// that the account has not enabled.
    refusals: RefCell<BTreeMap<String, Fault>>,
}

type Listings = BTreeMap<(String, String), Rc<OnceCell<Result<Rc<ListedAccount>, Fault>>>>;

pub struct Accounts<'a> {
    config: &'a Config,
    profiles: Vec<Profile>,
    /// The listings, by account and region.
    listings: RefCell<Listings>,
    problems: RefCell<Vec<String>>,
}

impl<'a> Accounts<'a> {
    pub fn new(config: &'a Config, profiles: Vec<Option<String>>) -> Self {
        let profiles = profiles
            .into_iter()
            .map(|name| Profile {
                name,
                account: OnceCell::new(),
                works_in: None.into(),
                regions: OnceCell::new(),
                refusals: RefCell::default(),
            })
            .collect();
        Self { config, profiles, listings: RefCell::default(), problems: RefCell::default() }
    }

    /// A region in which a listing has been tried, if there is one.
    pub fn any_region(&self) -> Option<String> {
        self.listings.borrow().keys().next().map(|(_, region)| region.clone())
    }

    /// Lists every profile's account in this region, and returns the listings that succeeded.
    pub async fn list(&self, region: &str) -> Vec<Rc<ListedAccount>> {
        join_all(self.profiles.iter().map(|profile| self.list_with(profile, region)))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// For each profile that no region has accepted so far, tries the profile's own default region, which may be in
    /// another partition.
    pub async fn list_in_default_regions(&self) {
        let not_accepted = self.profiles.iter().filter(|profile| profile.works_in.borrow().is_none());
        join_all(not_accepted.map(async |profile| {
            if let Some(region) = conventional_region(profile.name.as_deref()).await {
                self.list_with(profile, &region).await;
            }
        }))
        .await;
    }

    pub async fn list_every_region(&self) {
        join_all(self.profiles.iter().map(async |profile| match self.regions_of(profile).await {
            Some(Ok(regions)) => {
                join_all(regions.iter().map(|region| self.list_with(profile, region))).await;
            }
            Some(Err(why)) => {
                self.problems.borrow_mut().push(format!("the regions of {} are not known: {why}", profile.title()))
            }
            None => {}
        }))
        .await;
    }

    /// The regions that the profile's account has enabled. None if no region has accepted the profile's credentials.
    async fn regions_of<'p>(&self, profile: &'p Profile) -> Option<&'p Result<Vec<String>, Fault>> {
        let region = profile.works_in.borrow().clone()?;
        let ask = async || {
            let ec2 = Ec2::new(&region, profile.name.as_deref()).await;
            pacer(self.config).read(AwsAction::DescribeRegions, async || ec2.regions().await).await
        };
        Some(profile.regions.get_or_init(ask).await)
    }

    /// Forgets each failure in a region that the account has not enabled, or that is in another partition, because the
    /// account has nothing there. A region that the user `named` is still a failure if no account could be listed in
    /// it.
    pub async fn forget_failures_in_disabled_regions(&self, named: &[String]) {
        let is_listed = |cell: &OnceCell<Result<_, _>>| cell.get().is_some_and(Result::is_ok);
        let listed = BTreeSet::from_iter(
            self.listings.borrow().iter().filter(|(_, cell)| is_listed(cell)).map(|((_, region), _)| region.clone()),
        );
        for profile in &self.profiles {
            let is_this_account = |account: &String| profile.account.get() == Some(account);
            let has_failure = !profile.refusals.borrow().is_empty()
                || self
                    .listings
                    .borrow()
                    .iter()
                    .any(|((account, _), cell)| is_this_account(account) && !is_listed(cell));
            if has_failure && let Some(Ok(enabled)) = self.regions_of(profile).await {
                let is_real_failure =
                    |region: &String| enabled.contains(region) || (named.contains(region) && !listed.contains(region));
                profile.refusals.borrow_mut().retain(|region, _| is_real_failure(region));
                self.listings.borrow_mut().retain(|(account, region), cell| {
                    !is_this_account(account) || is_listed(cell) || is_real_failure(region)
                });
            }
        }
    }

    /// Lists the profile's account in one region, unless that is already done. A failure is stored for the report, and
    /// gives None.
    async fn list_with(&self, profile: &Profile, region: &str) -> Option<Rc<ListedAccount>> {
        let identify = async || {
            if profile.refusals.borrow().contains_key(region) {
                return Err(());
            }
            let ec2 = Ec2::new(region, profile.name.as_deref()).await;
            let account = pacer(self.config).read(AwsAction::GetCallerIdentity, async || ec2.account().await).await;
            if account.is_ok() {
                profile.works_in.replace(Some(region.into()));
            }
            account.map_err(|why| {
                profile.refusals.borrow_mut().insert(region.into(), why);
            })
        };
        let account = profile.account.get_or_try_init(identify).await.ok()?.clone();
        let cell = self.listings.borrow_mut().entry((account.clone(), region.into())).or_default().clone();
        let list = async || {
            let ec2 = Rc::new(Ec2::new(region, profile.name.as_deref()).await);
            let observer = Observer::new(Readers::of_aws(region, ec2.clone(), None), pacer(self.config), None);
            let (listing, ..) =
                join!(observer.list_account(), observer.refresh_prices(self.config), observer.refresh_snapshots());
            let region = region.into();
            let profile = profile.name.clone();
            Ok(Rc::new(ListedAccount { account, region, profile, ec2, observer, listing: listing? }))
        };
        cell.get_or_init(list).await.clone().ok()
    }

    /// Returns an `AccountRegion` for each account and region that was listed, and a message for each that could not
    /// be. `contexts` is the value of `--contexts` in a suggested `discard`.
    pub async fn into_account_regions(
        self,
        global: &Global,
        contexts: &[String],
        neighbours: &Rc<Neighbours>,
        snapshot_uses: &BTreeMap<usize, SnapshotUses>,
    ) -> (Vec<AccountRegion>, Vec<String>) {
        let mut account_regions = Vec::new();
        let mut problems = self.problems.into_inner();
        for profile in &self.profiles {
            let title = profile.title();
            let refusals = profile.refusals.take();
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
                    account_regions.push(listed.into_account_region(global, contexts, neighbours.clone(), self.config));
                }
                Err(why) => problems.push(format!("account {account} cannot be listed in {region}: {why}")),
            }
        }
        let mut account_regions = join_all(account_regions).await;
        for account_region in &mut account_regions {
            Rc::make_mut(&mut account_region.inventory.advisory).snapshot_uses_of_neighbours = snapshot_uses.clone();
        }
        (account_regions, problems)
    }
}

impl Profile {
    fn title(&self) -> String {
        self.name.as_ref().map_or("the usual AWS credentials".into(), |name| format!("profile {name}"))
    }
}

impl ListedAccount {
    async fn into_account_region(
        self,
        global: &Global,
        contexts: &[String],
        neighbours: Rc<Neighbours>,
        config: &Config,
    ) -> AccountRegion {
        let AccountListing { volumes, snapshots, census, census_faults, .. } = self.listing;
        let mut commands = Global { context: None, profile: self.profile, ..global.clone() }.commands_in(&self.region);
        commands.janitor += &flag("contexts", contexts.join(","));
        let others = OtherClusters { neighbours, census: Some(census.into()) };
        let mut inventory = Inventory::of_account(self.region, Timestamp::now(), volumes, others);
        inventory.account.replace_snapshots([], snapshots);
        self.observer.advise(&mut inventory, &config.clone().into()).await;
        AccountRegion { account: self.account.into(), inventory, census_faults, commands }
    }
}
