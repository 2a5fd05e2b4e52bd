from .outcomes.failures import Unavailable as Unavailable
from .outcomes.results import Audit as Audit
from .outcomes.results import OrbitFacts as OrbitFacts
from .outcomes.results import Theorem as Theorem
from .verdicts.audit import audit as audit
from .verdicts.basins import Basin as Basin
from .verdicts.basins import Placement as Placement
from .verdicts.basins import basin as basin
