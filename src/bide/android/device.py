"""Every call into Android, through Chaquopy. It needs API 24, and decides nothing."""

from collections.abc import Callable, Mapping, Set
from typing import Any, cast

from android import R
from android.app import ActivityManager, Notification, NotificationChannel, NotificationManager, Service
from android.app.job import JobInfo, JobScheduler
from android.content import ComponentName, Context, Intent, IntentFilter
from android.net import ConnectivityManager, NetworkCapabilities
from android.os import BatteryManager, Build, PowerManager
from android.provider import Settings
from java.lang import String

from bide.android.requests import JobRequest
from bide.model.device import Level, Reading, Signal

_CHANNEL = "bide"


def application() -> Context:
    from com.chaquo.python import Python

    return cast(Context, Python.getPlatform().getApplication())


def _service(context: Context, name: str) -> Any:
    return context.getSystemService(name)


class SystemScheduler:
    def __init__(self, context: Context, service: str) -> None:
        self._context, self._component = context, ComponentName(context, service)
        self._scheduler: JobScheduler = _service(context, Context.JOB_SCHEDULER_SERVICE)

    def schedule(self, id: int, request: JobRequest) -> bool:
        networks = {"any": JobInfo.NETWORK_TYPE_ANY, "unmetered": JobInfo.NETWORK_TYPE_UNMETERED}
        job = JobInfo.Builder(id, self._component).setPersisted(True).setMinimumLatency(request.not_before)
        job.setRequiresCharging(request.charging).setRequiresDeviceIdle(request.idle)
        if request.network:
            job.setRequiredNetworkType(networks[request.network])
        if request.deadline is not None:
            job.setOverrideDeadline(request.deadline)
        return self._scheduler.schedule(job.build()) == JobScheduler.RESULT_SUCCESS

    def cancel(self, id: int) -> None:
        self._scheduler.cancel(id)

    def pending(self) -> list[int]:
        jobs = self._scheduler.getAllPendingJobs()
        return [jobs.get(index).getId() for index in range(jobs.size())]

    def restriction(self) -> str | None:
        activities: ActivityManager = _service(self._context, Context.ACTIVITY_SERVICE)
        power: PowerManager = _service(self._context, Context.POWER_SERVICE)
        if Build.VERSION.SDK_INT >= 28 and activities.isBackgroundRestricted():
            return "the user has restricted this app's background work"
        dozing = power.isDeviceIdleMode() or (Build.VERSION.SDK_INT >= 33 and power.isDeviceLightIdleMode())
        return "the device is in Doze" if dozing else None


class DeviceSensor:
    """An app may read neither sysfs nor the routing table. JobScheduler tells of changes, by starting and stopping."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        levels = self._power() | self._network()
        return {signal: Reading(level, "Android") for signal, level in levels.items() if signal in signals}

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> None:
        return None

    def _power(self) -> dict[Signal, Level]:
        power: PowerManager = _service(self._context, Context.POWER_SERVICE)
        levels: dict[Signal, Level] = {Signal.ENERGY_SAVER: power.isPowerSaveMode()}
        levels[Signal.IDLE] = not power.isInteractive()
        if Build.VERSION.SDK_INT >= 29:  # The thermal status runs from none (0) to shutdown (6).
            levels[Signal.THERMAL] = ("normal", "warm", "warm", "hot", "critical")[
                min(4, power.getCurrentThermalStatus())
            ]
        # With no receiver, this only returns the last broadcast.
        if battery := self._context.registerReceiver(cast(Any, None), IntentFilter(Intent.ACTION_BATTERY_CHANGED)):
            # A device such as a television has no battery.
            if not battery.getBooleanExtra(BatteryManager.EXTRA_PRESENT, True):
                return levels | {Signal.POWER: "mains", Signal.CHARGING: True, Signal.BATTERY: 100}
            plugged = battery.getIntExtra(BatteryManager.EXTRA_PLUGGED, 0) != 0
            levels |= {Signal.POWER: "mains" if plugged else "battery", Signal.CHARGING: plugged}
            level, scale = (
                battery.getIntExtra(key, -1) for key in (BatteryManager.EXTRA_LEVEL, BatteryManager.EXTRA_SCALE)
            )
            if level >= 0 and scale > 0:
                levels[Signal.BATTERY] = 100 * level // scale
        return levels

    def _network(self) -> dict[Signal, Level]:
        networks: ConnectivityManager = _service(self._context, Context.CONNECTIVITY_SERVICE)
        network = networks.getActiveNetwork()
        able = networks.getNetworkCapabilities(network) if network else None
        if not network or not able:
            return {Signal.ONLINE: False, Signal.LOCAL_NETWORK: False}
        unmetered = able.hasCapability(NetworkCapabilities.NET_CAPABILITY_NOT_METERED)
        # Handles are numbered anew at each boot, so by itself one could stand for another network.
        boot = Settings.Global.getInt(self._context.getContentResolver(), Settings.Global.BOOT_COUNT, 0)
        return {
            Signal.ONLINE: able.hasCapability(NetworkCapabilities.NET_CAPABILITY_VALIDATED),
            Signal.LOCAL_NETWORK: True,
            Signal.NETWORK: "unmetered" if unmetered else "metered",
            Signal.NETWORK_ID: f"{boot}-{network.getNetworkHandle()}",
        }


class ServiceNotice:
    """Puts the app's service in the foreground for as long as its notification shows. It needs API 26."""

    def __init__(self, service: Service, title: str, id: int = 0xB1DE) -> None:
        self._service, self._title, self._id = service, title, id
        self._notifications: NotificationManager = _service(service, Context.NOTIFICATION_SERVICE)
        channel = NotificationChannel(_CHANNEL, String("Background work"), NotificationManager.IMPORTANCE_LOW)
        self._notifications.createNotificationChannel(channel)

    def show(self, text: str) -> bool:
        notice = Notification.Builder(self._service, _CHANNEL).setContentTitle(String(self._title))
        notice.setContentText(String(text))
        # It is 0 if the manifest names none, and Android replaces a notification that has no icon with its own.
        icon = self._service.getApplicationInfo().icon or R.drawable.stat_notify_sync
        notice.setSmallIcon(icon).setOngoing(True).setOnlyAlertOnce(True)
        # Android kills a service that posts no notice, even where nobody would see it.
        self._service.startForeground(self._id, notice.build())
        channel = self._notifications.getNotificationChannel(_CHANNEL)
        muted = channel is None or channel.getImportance() == NotificationManager.IMPORTANCE_NONE
        return self._notifications.areNotificationsEnabled() and not muted

    def dismiss(self) -> None:
        self._service.stopForeground(Service.STOP_FOREGROUND_REMOVE)
