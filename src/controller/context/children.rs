//! Applies an object that another one owns.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Error;
use crate::controller::objects::api::to_json;
use crate::controller::{Api, Context, Object};

impl Context<'_> {
    /// [Applies](Api::apply) `child` in the namespace of `owner`, with an [owner reference](Object::owner_reference), and
    /// returns it as stored. The cluster then deletes the child with its owner, and
    /// [`Reconciler::owns`](crate::controller::Reconciler::owns) notices when the child changes.
    ///
    /// ```
    /// # use kube_elect::controller::{Context, Object};
    /// # use serde_json::{Value, json};
    /// # fn publish(cx: &Context<'_>, site: &Object<Value>) -> Result<(), kube_elect::Error> {
    /// let page = json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": { "index.html": site["spec"]["page"] } });
    /// cx.apply_child(site, "configmaps", &page)?;
    /// # Ok(()) }
    /// ```
    ///
    /// `plural` names the child's resource. A child with no `metadata.name` gets its owner's name. If the owner has no
    /// namespace, the child's `metadata.namespace` decides where the child goes. The field manager is the name of the
    /// lock or the group, unless you have [set another](crate::controller::Reconciler::field_manager).
    ///
    /// An object of that name that exists already is adopted, and will be deleted with `owner`. So choose a name that nobody
    /// else uses. Two owners that apply one child would take it from each other without end.
    ///
    /// # Errors
    /// If the request fails, or the child has no `apiVersion`, or names another namespace than its owner's.
    pub fn apply_child<T, C: Serialize + DeserializeOwned>(
        &self,
        owner: &Object<T>,
        plural: &str,
        child: &C,
    ) -> Result<C, Error> {
        let (api, name, child) = self.adopt(owner, plural, child)?;
        api.apply(&name, self.manager, &child)
    }

    /// As [`apply_child`](Self::apply_child), but it [does not force](Api::apply_unforced).
    ///
    /// # Errors
    /// Also a [conflict](Error::is_conflict), if another manager has set one of the fields to another value.
    pub fn apply_child_unforced<T, C: Serialize + DeserializeOwned>(
        &self,
        owner: &Object<T>,
        plural: &str,
        child: &C,
    ) -> Result<C, Error> {
        let (api, name, child) = self.adopt(owner, plural, child)?;
        api.apply_unforced(&name, self.manager, &child)
    }

    /// Where the child goes, its name, and the child with its owner reference.
    fn adopt<T, C: Serialize>(
        &self,
        owner: &Object<T>,
        plural: &str,
        child: &C,
    ) -> Result<(Api<C>, String, Value), Error> {
        let refusal =
            |cause: &str| Error::invalid(format_args!("cannot apply a child of {owner:?}: {cause}"));
        let mut child = to_json(child)?;
        let text = |pointer| child.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let api_version = text("/apiVersion").ok_or_else(|| refusal("it needs apiVersion and kind"))?;
        let api = self.client().api(api_version, plural).tied_to(self.term());
        let api = match (owner.namespace(), text("/metadata/namespace")) {
            (Some(owners), Some(own)) if owners != own => {
                // The garbage collector would find no such owner there, and delete the child.
                return Err(refusal(&format!("it names the namespace {own:?}, but must be in its owner's")));
            }
            (Some(namespace), _) | (None, Some(namespace)) => api.in_namespace(namespace),
            (None, None) => api.all_namespaces(),
        };
        let name = text("/metadata/name").unwrap_or(owner.name()).to_owned();

        let metadata = &mut child["metadata"];
        if !(metadata.is_object() || metadata.is_null()) {
            return Err(refusal("its metadata is not an object"));
        }
        let mut owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
        owners.retain(|other| other["uid"] != owner.uid());
        owners.push(Object::owner_reference(owner));
        metadata["name"] = name.as_str().into();
        metadata["ownerReferences"] = owners.into();
        Ok((api, name, child))
    }
}
