"""What the core needs of an observer, the one call that uses it, and the beliefs and states that it leaves."""

from ave_env.observers.adapted import AdaptedObserver
from ave_env.observers.beliefs import Beliefs
from ave_env.observers.encoder import DEFAULT_ENCODING_BYTES, Encodings
from ave_env.observers.protocol import (
    MEMBERS,
    AnyObserver,
    Belief,
    Observer,
    ObserverSpec,
    StatefulObserver,
    View,
    ViewObserver,
)
from ave_env.observers.resolving import USUAL_LOADER, own_observer, resolve_observer, weightless_observer
from ave_env.observers.step import Opening, Step, Uncut
from ave_env.observers.views import ViewBeliefs, ViewReader, object_array, view_of, view_spec
